"""Utilities that import neither Prefect nor MLflow."""

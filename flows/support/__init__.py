"""Small parts that know neither Prefect nor MLflow."""

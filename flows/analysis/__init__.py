"""Statistics on plain data: the promotion gate, comparisons and the search. Nothing here knows MLflow or Prefect."""

"""What users would run in place of snugfit. `python -m rivals NAME ...` runs one."""

# The module and function of each. A process imports only its own, as a user's script would.
GRAPH_RIVALS = {
    "poisson": ("poisson", "predict"),
    "spreading": ("spreading", "predict"),
    "spreading-faiss": ("spreading", "predict_with_faiss"),
    "faiss-arpack": ("faiss_arpack", "predict"),
}
RIVALS = GRAPH_RIVALS | {"nystroem": ("nystroem", "predict")}
NEIGHBOURS = 10

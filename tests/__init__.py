import gc
import os

gc.set_threshold(50_000)  # with the Feishu SDK imported, each full collection traverses millions of objects

# As `cli.main` does, before NumPy is imported.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

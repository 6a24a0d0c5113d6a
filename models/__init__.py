"""Networks and their maths. NumPy at the boundary, torch inside, and no knowledge of the store."""

import os

# On a GPU, torch would hand some matrix products to Triton, which needs a C compiler at run time.
# torch reads this once, as it is imported. The command line and the workers import this package first.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
# On Apple's GPU, an operation that it lacks then runs on the CPU.
os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")


class ModelError(Exception):
    """Raised when a model cannot be obtained or used. The message says what to do."""

# The worker and the tracer share one LibTorch, so this is a release that has both for CUDA.
cuda: ["12.9"]
torch: ["2.10.0"]
torch_build: ["cuda129_mkl*"]
python: ["3.13"]

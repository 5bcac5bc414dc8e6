cuda: ["none"]
torch: ["2.13.0"]
torch_build: ["cpu_mkl*"]
python: ["3.12"]

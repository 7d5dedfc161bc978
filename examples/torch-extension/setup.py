from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    packages=["softshrink"],
    ext_modules=[CUDAExtension("softshrink._C", ["csrc/operator.cpp", "csrc/kernel.cu"])],
    cmdclass={"build_ext": BuildExtension},
)

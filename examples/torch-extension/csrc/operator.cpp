#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/extension.h>

#include "shrink.h"

torch::Tensor softshrink(const torch::Tensor &given, float limit) {
    TORCH_CHECK(limit >= 0, "the limit is ", limit, ", which is negative");
    torch::Tensor input = given.contiguous(), output = torch::empty_like(input);
    const float *in = input.data_ptr<float>();
    float *out = output.data_ptr<float>();
    if (input.is_cuda()) {
        c10::cuda::CUDAGuard guard(input.device());
        launch_shrink(in, out, input.numel(), limit, at::cuda::getCurrentCUDAStream());
        C10_CUDA_KERNEL_LAUNCH_CHECK();
    } else {
        for (int64_t index = 0; index < input.numel(); index++) out[index] = shrink(in[index], limit);
    }
    return output;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
    module.def("softshrink", &softshrink);
    module.attr("built_for") = TORCH_VERSION;
}

#include "shrink.h"

__global__ void shrink_kernel(const float *in, float *out, int64_t count, float limit) {
    int64_t index = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (index < count) out[index] = shrink(in[index], limit);
}

void launch_shrink(const float *in, float *out, int64_t count, float limit, cudaStream_t stream) {
    if (count > 0) shrink_kernel<<<(count + 255) / 256, 256, 0, stream>>>(in, out, count, limit);
}

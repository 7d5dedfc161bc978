#include "canoe.h"

#include BLAS_HEADER

float canoe_neuron(const float *weights, const float *inputs, int count) {
    float sum = cblas_sdot(count, weights, 1, inputs, 1);
    return sum > 0 ? sum : 0;
}

const char *canoe_simd(void) {
#ifdef __AVX__
    return "avx";
#else
    return "noavx";
#endif
}

#ifdef OPENBLAS_VERSION
const char *canoe_blas(void) { return openblas_get_config(); }
#else
#include <mkl_service.h>

const char *canoe_blas(void) {
    static char text[200];
    mkl_get_version_string(text, sizeof text - 1);
    return text;
}
#endif

#ifndef CANOE_H
#define CANOE_H

/* One neuron: the dot product of `weights` and `inputs`, or 0 if that is negative. */
float canoe_neuron(const float *weights, const float *inputs, int count);

/* "avx" or "noavx". */
const char *canoe_simd(void);

/* The BLAS's own name and version. */
const char *canoe_blas(void);

/* PTX for the CUDA driver to load; empty in a CPU build. */
extern const char canoe_kernels[];

#endif

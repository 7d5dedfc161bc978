#ifndef TALLY_H
#define TALLY_H

/* 1 + 4 + 9 + ... + n * n */
long long sum_of_squares(int n);

/* The number of GPUs, or -1 in a build without CUDA. */
int gpu_count(void);

#endif

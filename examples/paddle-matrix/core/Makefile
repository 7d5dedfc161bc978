CFLAGS += -O2 -fPIC $(if $(filter avx,$(SIMD)),-mavx,-mno-avx)
CPPFLAGS += -DBLAS_HEADER='<$(BLAS_HEADER)>' -DKERNELS='"$(KERNELS)"'

libcanoe.a: canoe.o kernels.o
	$(AR) rcs $@ $^

canoe.o: canoe.h
kernels.o: $(KERNELS)

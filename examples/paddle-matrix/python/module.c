/* The core as a module for Python. It is built twice, with NAME as core_avx and as core_noavx. */

#include <Python.h>

#include "canoe.h"

#define JOIN(a, b) a##b
#define JOINED(a, b) JOIN(a, b)
#define QUOTE(a) #a
#define QUOTED(a) QUOTE(a)

static PyObject *neuron(PyObject *self, PyObject *args) {
    float w[3], x[3];
    if (!PyArg_ParseTuple(args, "(fff)(fff)", w, w + 1, w + 2, x, x + 1, x + 2)) return NULL;
    return PyFloat_FromDouble(canoe_neuron(w, x, 3));
}

static PyObject *about(PyObject *self, PyObject *args) {
    return Py_BuildValue("{ssssss}", "simd", canoe_simd(), "blas", canoe_blas(), "kernels", canoe_kernels);
}

static PyMethodDef methods[] = {
    {"neuron", neuron, METH_VARARGS, "Applies three weights to three inputs."},
    {"about", about, METH_NOARGS, "Says how this core was built."},
    {NULL},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, QUOTED(NAME), NULL, -1, methods};
PyMODINIT_FUNC JOINED(PyInit_, NAME)(void) { return PyModule_Create(&module); }

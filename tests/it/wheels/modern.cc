// A module that uses parts of the C++ library from before and after manylinux_2_28's, in one function.
#include <Python.h>

#include <charconv>
#include <condition_variable>
#include <filesystem>
#include <future>
#include <iostream>
#include <memory_resource>
#include <regex>
#include <sstream>

static PyObject *report(PyObject *, PyObject *) {
    std::ostringstream text;
    text << std::filesystem::path("a/b/../c.txt").lexically_normal().filename().string() << ' ' << 1.5;
    try {
        std::async(std::launch::async, [] { throw std::out_of_range("thrown"); }).get();
    } catch (const std::logic_error &error) {
        std::logic_error moved(std::move(const_cast<std::logic_error &>(error)));
        text << ' ' << moved.what();
    }
    try {
        text << std::filesystem::file_size("/no/such/file");
    } catch (const std::system_error &error) {
        text << ' ' << (error.code() == std::errc::no_such_file_or_directory);
    }
    char digits[32];
    std::pmr::string number(digits, std::to_chars(digits, digits + 32, 0.25).ptr);
    text << ' ' << number << ' ' << std::regex_replace("aXb", std::regex("[A-Z]"), "-");
    std::cerr << "streams work " << __FILE__ << std::endl;
    return PyUnicode_FromString(text.str().c_str());
}

static PyMethodDef methods[] = {{"report", report, METH_NOARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "modern", nullptr, -1, methods};

PyMODINIT_FUNC PyInit_modern() { return PyModule_Create(&definition); }

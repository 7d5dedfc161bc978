%module bindings
%{
#include "tally.h"
%}
%include "tally.h"

/* c_locale.h - numbers to and from text with a decimal point, whatever locale the program set. */
#pragma once

#include <stdarg.h>

#include "base/error.h"

int fr_c_vsnprintf(char *out, size_t size, const char *format, va_list arguments) FR_PRINTF(3, 0);
double fr_c_strtod(const char *text, char **end);

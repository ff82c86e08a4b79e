#include "base/c_locale.h"

#include <locale.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static locale_t c_locale;

static void create_locale(void)
{
    c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

/* Switches this thread alone, and returns the locale to go back to. */
static locale_t enter_c_locale(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_locale);
    return uselocale(c_locale);
}

int fr_c_vsnprintf(char *out, size_t size, const char *format, va_list arguments)
{
    locale_t previous = enter_c_locale();
    const int length = vsnprintf(out, size, format, arguments);
    uselocale(previous);
    return length;
}

double fr_c_strtod(const char *text, char **end)
{
    locale_t previous = enter_c_locale();
    const double value = strtod(text, end);
    uselocale(previous);
    return value;
}

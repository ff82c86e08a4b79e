/* fields.h - writes JSON a member at a time. Commas look after themselves. */
#pragma once

#include "base/buffer.h"

/* A NULL name makes an element of an array, or the outermost value. */
void put_open(fr_buffer *json, const char *name, char bracket);
void put_close(fr_buffer *json, char bracket);
void put_text(fr_buffer *json, const char *name, const char *text, size_t size);
void put_string(fr_buffer *json, const char *name, const char *text);
void put_count(fr_buffer *json, const char *name, uint64_t count);

/* With this many significant digits; 9 are enough for any float to read back exactly. */
void put_number(fr_buffer *json, const char *name, double number, int digits);

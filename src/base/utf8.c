#include "base/utf8.h"

static bool is_scalar_value(uint32_t code_point)
{
    return code_point < 0xD800 || (code_point > 0xDFFF && code_point <= 0x10FFFF);
}

size_t fr_utf8_decode(const char *text, size_t size, uint32_t *code_point)
{
    static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    if (!size) return 0;
    const uint8_t *bytes = (const uint8_t *)text;
    if (bytes[0] < 0x80) {
        *code_point = bytes[0];
        return 1;
    }
    const size_t length = bytes[0] < 0xE0 ? 2 : bytes[0] < 0xF0 ? 3 : 4;
    if (bytes[0] < 0xC0 || bytes[0] >= 0xF8 || length > size) return 0;

    uint32_t value = bytes[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80) return 0;
        value = value << 6 | (bytes[i] & 0x3F);
    }
    if (value < smallest[length] || !is_scalar_value(value)) return 0;
    *code_point = value;
    return length;
}

void fr_utf8_append(fr_buffer *buffer, uint32_t code_point)
{
    static const uint8_t lead[] = {[2] = 0xC0, [3] = 0xE0, [4] = 0xF0};
    uint32_t value = is_scalar_value(code_point) ? code_point : FR_REPLACEMENT_CHARACTER;
    const size_t length = value < 0x80 ? 1 : value < 0x800 ? 2 : value < 0x10000 ? 3 : 4;
    uint8_t bytes[4];
    for (size_t i = length - 1; i > 0; i--, value >>= 6) bytes[i] = 0x80 | (value & 0x3F);
    bytes[0] = (uint8_t)(lead[length] | value);
    fr_buffer_append(buffer, bytes, length);
}

size_t fr_utf8_valid_prefix(const char *text, size_t size)
{
    size_t valid = 0;
    while (valid < size) {
        uint32_t code_point;
        const size_t length = fr_utf8_decode(text + valid, size - valid, &code_point);
        if (!length) break;
        valid += length;
    }
    return valid;
}

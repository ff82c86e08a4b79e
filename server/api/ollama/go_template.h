/* go_template.h - as much of Go's templates as requests use: fields, `if`, comments and trimming.
 */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

typedef struct go_field {
    const char *name;     /* such as ".Prompt" */
    const fr_json *value; /* a string, or NULL */
    bool printed;         /* set if it is in the result */
} go_field;

/* Appends all that comes before {{ .Response }}. Any other action is refused by name. */
fr_status render_go_template(const fr_json *source, go_field *fields, size_t count, fr_buffer *out,
                             fr_error *error);

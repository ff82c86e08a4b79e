/* template.h - Jinja templates, rendered as jinja2 renders them for transformers. */
#pragma once

#include "chat/jinja/value.h"

/* Never changes once compiled, so threads may share it. */
typedef struct jinja_template jinja_template;

/* Messages call the template `name`. Both strings are copied. */
fr_status fr_jinja_compile(const char *source, const char *name, jinja_template **compiled,
                           fr_error *error);
void fr_jinja_template_free(jinja_template *compiled);

/* Whether some expression in the template holds exactly this string. */
bool fr_jinja_has_literal(const jinja_template *compiled, const char *text);

/* Returns the output as a string, which lives in the vm's arena or in the template's. */
jinja_value fr_jinja_render(jinja_vm *vm, const jinja_template *compiled,
                            const jinja_dict *variables);

/* read.h - what each keyword means, as a term. */
#pragma once

#include "grammar/schema/term.h"

/* Reads the store's document, and all that it refers to. */
fr_term fr_schema_read(fr_terms *terms);

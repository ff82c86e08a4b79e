/* transcript.h - rewrites another API's conversation as an OpenAI-style chat request, which is
 * built in the job's `chat`. */
#pragma once

#include "server/api/toolbox.h"

/* One message is gathered at a time. */
typedef struct transcript {
    job *job;
    fr_json messages;
    size_t text_size;       /* of those */
    const char *role;       /* NULL while there is none */
    const fr_json *call_id; /* that a tool's message answers */
    fr_json parts;          /* up to its last image */
    fr_buffer text;         /* after those */
    fr_buffer reasoning;
    fr_json calls;
    bool apart; /* the next text does not go on from the last */
    bool in_last_message;

    /* Settings that a message may change. Any may be NULL. */
    const fr_json *effort;
    const fr_json *format;
    const fr_json *thinking;
} transcript;

/* Both end the message before it. */
void start_message(transcript *t, const char *role);
void start_result(transcript *t, const fr_json *call_id);

/* Empties the message being gathered of its content: a string, or parts if it has images. */
fr_json take_content(transcript *t);

/* Starts a message unless the one being gathered has this role. */
void join_message(transcript *t, const char *role);

/* Separate texts in one message go on separate lines, but an assistant's are one reply, unless
 * they are `apart`. */
void add_text(transcript *t, const char *text, size_t size);
void add_thought(transcript *t, const fr_json *text);

/* A line with the label and the value, if that is a string. */
void add_labelled(transcript *t, const char *label, const fr_json *value);

/* An image for a model that sees it. For any other media, see write_media. */
fr_status add_media(transcript *t, const fr_json *content, fr_error *error);

/* What the API's own servers did or found, as JSON without what only they can read. */
void add_record(transcript *t, const char *label, const fr_json *record);

/* The same, as the arguments of a past call. */
void add_recorded_call(transcript *t, const fr_json *id, const char *name, const fr_json *record);

/* Makes the tool callable, and says so in the message, with its definition if that is new. */
void load_tool(transcript *t, tool *loaded);
void unload_tool(transcript *t, tool *unloaded);

/* Makes the tool callable, and lists it unless a message has described it. */
void allow_tool(tool *allowed);

/* For callers whose few bytes can write many, such as by naming a namespace. */
fr_status check_size(const transcript *t, fr_error *error);

/* The job's tools and the choice among them: the tool `forced`, or else `mode`, which is "auto",
 * "none" or "required". */
void add_tools(transcript *t, const char *mode, const char *forced);

typedef fr_status transcriber(const fr_json *body, transcript *t, fr_error *error);

/* Has `write` fill a transcript from the job's body, and makes that the job's `chat`. */
fr_status write_transcript(job *j, transcriber *write, fr_error *error);

/* The same, and then makes it the job's prompt. */
fr_status read_transcript(job *j, transcriber *write, fr_error *error);

/* Adds a member to the job's `chat`, unless the value is NULL or it has that key already. */
void add_setting(job *j, const char *key, const fr_json *value);

/* `kwargs`, which may be NULL, with this `enable_thinking` unless it has its own or that is null.
 */
fr_json with_thinking(job *j, const fr_json *kwargs, fr_json enabled);

/* For a part that is neither of its API's own text type nor an image that the model can see.
 * Appends its text, or a text file's, or else
 * its JSON. For media, appends a note for the model, and warns: an agent sends its history again in
 * every turn, so a refusal would end its conversation. Only what the caller can still take back is
 * refused: the newest message of a request without tools. */
fr_status write_media(job *j, const fr_json *content, bool is_newest, fr_buffer *out,
                      fr_error *error);

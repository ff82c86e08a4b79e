/* image_driver.c - decodes pictures and lays them out. Each line of input is a command, with tabs
 * between its words, and is answered by one line of JSON.
 *
 *   decode FILE OUT                                 OUT gets the pixels
 *   url FILE OUT                                    FILE holds a URL, and OUT gets its file
 *   projector MODEL OUT                             OUT gets the path of its projector
 *   keys - OUT MODEL KIND PATCH MERGE SIDE          OUT becomes a GGUF file of its settings
 *   layout FILE OUT MODEL KIND PATCH MERGE SIDE     OUT gets the levels, then each view's pixels
 *
 * In place of a layout's FILE, WIDTHxHEIGHT gives only the sizes and the text. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/json_write.h"
#include "hub/projector.h"
#include "vision/layout.h"

typedef struct job {
    char *words[8];
    fr_text file;
    fr_bitmap picture;
    fr_image_layout layout;
    FILE *out;
    fr_json_writer reply;
    fr_error error;
} job;

static void put_pixels(const job *j, const fr_bitmap *bitmap)
{
    fwrite(bitmap->pixels, 3, bitmap->size.width * bitmap->size.height, j->out);
}

static fr_status decode(job *j)
{
    fr_image_facts facts;
    FR_TRY(fr_read_bytes(j->words[1], 1 << 30, &j->file, &j->error));
    FR_TRY(fr_image_measure(j->file, &facts, &j->error));
    const fr_size size = facts.size;
    const fr_status verdict = fr_image_verify(j->file, NULL);
    const fr_status status = fr_image_decode(j->file, &j->picture, &j->error);
    assert(status == verdict || status == FR_ERR_MEMORY);
    FR_TRY(status);
    assert(size.width == j->picture.size.width && size.height == j->picture.size.height);
    FR_PUT(&j->reply, FR_FIELD("width", size.width), FR_FIELD("height", size.height),
           FR_FIELD("bytes", facts.bytes));
    return FR_OK;
}

static fr_status read_url(job *j)
{
    fr_text file;
    FR_TRY(fr_read_bytes(j->words[1], 1 << 30, &j->file, &j->error));
    FR_TRY(fr_image_from_url(j->file.data, j->file.size, &file, &j->error));
    fwrite(file.data, 1, file.size, j->out);
    fr_text_free(&file);
    return FR_OK;
}

static fr_status read_processor(job *j, fr_processor *processor)
{
    size_t numbers[4];
    for (size_t i = 0; i < 4; i++) numbers[i] = strtoul(j->words[4 + i], NULL, 10);
    const fr_tower_input tower = {(fr_processor_kind)numbers[0], numbers[1], numbers[2],
                                  numbers[3]};
    fr_checkpoint *checkpoint = NULL;
    FR_TRY(fr_checkpoint_open_settings(j->words[3], &checkpoint, &j->error));
    const fr_status status = fr_processor_read(checkpoint, tower, processor, &j->error);
    fr_checkpoint_close(checkpoint);
    return status;
}

static fr_status lay_out(job *j)
{
    fr_processor processor;
    FR_TRY(read_processor(j, &processor));
    char *rest = NULL;
    fr_size size = {strtoul(j->words[1], &rest, 10), 0};
    if (size.width) size.height = strtoul(rest + 1, NULL, 10);
    if (!size.width) FR_TRY(decode(j));
    FR_TRY(fr_image_layout_make(&processor, size.width ? size : j->picture.size, &j->layout,
                                &j->error));
    FR_PUT(&j->reply, FR_FIELD("text", j->layout.text), FR_FIELD("marker", processor.marker),
           FR_FIELD("tokens", j->layout.token_count));
    FR_IN_ARRAY (&j->reply, "views") {
        for (size_t i = 0; i < j->layout.view_count; i++) {
            const fr_size view = j->layout.views[i].size;
            FR_PUT_ITEM(&j->reply, FR_ARRAY(FR_JSON(view.width), FR_JSON(view.height)));
        }
    }
    if (size.width) return FR_OK;

    fr_bitmap views[FR_MAX_IMAGE_VIEWS];
    FR_TRY(fr_image_layout_cut(&processor, &j->layout, &j->picture, views, &j->error));
    fwrite(processor.levels, sizeof processor.levels, 1, j->out);
    for (size_t i = 0; i < j->layout.view_count; i++) {
        put_pixels(j, &views[i]);
        fr_bitmap_free(&views[i]);
    }
    return FR_OK;
}

static fr_status write_keys(job *j)
{
    fr_processor processor;
    fr_gguf_writer *writer = NULL;
    FR_TRY(read_processor(j, &processor));
    FR_TRY(fr_gguf_writer_create(j->words[2], &writer, &j->error));
    fr_processor_write(&processor, writer);
    const fr_status status = fr_gguf_writer_commit(writer, &j->error);
    fr_gguf_writer_close(writer);
    return status;
}

static fr_status find_projector(job *j)
{
    fr_arena arena = {0};
    const char *path = NULL;
    const fr_status status = fr_hub_find_projector(&arena, j->words[1], &path, &j->error);
    if (path) fputs(path, j->out);
    fr_arena_free(&arena);
    return status;
}

static fr_status run(job *j)
{
    if (strcmp(j->words[0], "keys") == 0) return write_keys(j);
    if (strcmp(j->words[0], "projector") == 0) return find_projector(j);
    if (strcmp(j->words[0], "url") == 0) return read_url(j);
    if (strcmp(j->words[0], "layout") == 0) return lay_out(j);
    FR_TRY(decode(j));
    put_pixels(j, &j->picture);
    return FR_OK;
}

int main(void)
{
    char line[4096];
    while (fgets(line, sizeof line, stdin)) {
        job j = {0};
        char *rest = line;
        for (size_t i = 0; i < FR_COUNT_OF(j.words); i++) j.words[i] = strsep(&rest, "\t\n");
        j.out = fopen(j.words[2], "wb");
        if (!j.out) return 1;
        FR_IN_OBJECT (&j.reply, NULL) {
            const fr_status status = run(&j);
            FR_PUT(&j.reply, FR_FIELD("status", (int)status),
                   FR_FIELD_IF(status != FR_OK, "message", j.error.message));
        }
        fclose(j.out);
        puts(fr_buffer_text(&j.reply.text));
        fflush(stdout);
        fr_buffer_free(&j.reply.text);
        fr_image_layout_free(&j.layout);
        fr_bitmap_free(&j.picture);
        fr_text_free(&j.file);
    }
    return 0;
}

/* chat_tokens MODEL TEMPLATE REQUEST...
 *
 * Prints the tokens of each request's prompt on a line, with its images expanded. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "forerun.h"

static fr_error error;

static void check(fr_status status)
{
    if (status == FR_OK) return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

int main(int argc, char **argv)
{
    if (argc < 3) return 2;
    fr_model_options loading;
    fr_model_options_init(&loading, sizeof loading);
    loading.describe_only = true;
    fr_model *model = NULL;
    check(fr_model_open(argv[1], &loading, &model, &error));

    fr_chat_options options;
    fr_chat_options_init(&options, sizeof options);
    options.model = model;
    options.source = argv[2];
    fr_chat *chat = NULL;
    check(fr_chat_create(fr_model_tokenizer(model), &options, &chat, &error));
    for (int i = 3; i < argc; i++) {
        fr_chat_task *task = NULL;
        check(fr_chat_prepare(chat, argv[i], strlen(argv[i]), &task, &error));
        const fr_chat_task_info *info = fr_chat_task_get_info(task);
        for (size_t k = 0; k < info->token_count; k++) printf("%d ", info->tokens[k]);
        putchar('\n');
        fr_chat_task_free(task);
    }
    fr_chat_free(chat);
    fr_model_close(model);
    return 0;
}

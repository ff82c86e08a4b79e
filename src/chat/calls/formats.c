#include "chat/calls/formats.h"

#include "chat/calls/pattern.h"

#define HARMONY_HEADER(channel) \
    "<|channel|>" channel LABEL RARELY("<|constrain|>" LABEL) "<|message|>"

static const fr_reasoning_markers THINK = {"<think>", "</think>", "\n", .quotable = true};
static const fr_reasoning_markers MISTRAL_THINK = {"[THINK]", "[/THINK]", .after = GAP};
static const fr_reasoning_markers COHERE_THINKING = {"<|START_THINKING|>", "<|END_THINKING|>",
                                                     .after = GAP};
static const fr_reasoning_markers GEMMA_THOUGHT = {"<|channel>thought", "<channel|>", GAP,
                                                   .any_open = "<|channel>" USUALLY("thought")};
static const fr_reasoning_markers HARMONY_ANALYSIS = {"<|channel|>analysis<|message|>", "<|end|>",
                                                      "<|start|>assistant",
                                                      .any_open = HARMONY_HEADER("analysis")};

/* Models mix up the two names that JSON formats have for the arguments. */
#define ARGUMENTS "\"" EITHER("arguments", "parameters") "\": "
#define PARAMETERS "\"" EITHER("parameters", "arguments") "\": "
#define JSON_NAME "\"name\": \"" NAME "\""
#define JSON_HEAD JSON_NAME ", " ARGUMENTS
#define JSON_ID(key) "\"" key "\": \"" ID "\", "
#define JSON_TYPE "\"type\": \"function\", "
#define COHERE_NAME "\"tool_name\": \"" NAME "\""
#define KIMI_ID USUALLY("functions.") NAME ":" ID
#define DEEPSEEK(word) "<｜tool▁" word "｜>"
/* Distilled models have no token for this marker, and spell it as they can. */
#define DEEPSEEK_BEGIN \
    EITHER(DEEPSEEK("calls▁begin"), DEEPSEEK("calls") OR \
           "<｜tool_calls_begin｜>" OR "<｜tool calls begin｜>" OR "<｜tool\\_calls\\_begin｜>")
#define COMMENTARY "<|channel|>commentary"
#define HARMONY_CHANNELS COMMENTARY OR "<|channel|>analysis"
#define HARMONY_RECIPIENT \
    EITHER(HARMONY_CHANNELS, "") " to=" USUALLY("functions.") NAME EITHER("", HARMONY_CHANNELS)
#define DSML "｜DSML｜"
#define DSML_CALLS(usual, other) \
    .reasoning = &THINK, .trigger = "<" DSML EITHER(usual, other) ">", \
    .open = "<" DSML EITHER(usual, other) ">\n", .head = "<" DSML "invoke name=\"" NAME "\">", \
    .tail = "\n</" DSML "invoke>", .separator = "\n", \
    .close = "\n</" DSML EITHER(usual, other) ">", .syntax = FR_ARGUMENTS_TAGGED, \
    .key = "\n<" DSML "parameter name=\"" KEY "\" string=\"" IS_STRING "\">", \
    .value_end = "</" DSML "parameter>"
#define PYTHON_CALLS .head = NAME "(", .separator = ", ", .syntax = FR_ARGUMENTS_PYTHON
#define HERMES_TAG EITHER("tool_call", "function_call" OR "tools")

/* Detection takes the first row that fits, so a format comes before any that it resembles. */
static const fr_call_format FORMATS[] = {
    {
        .name = "gpt-oss",
        .signs = {"<|channel|>", "<|message|>"},
        .reasoning = &HARMONY_ANALYSIS,
        .text_open =
            "<|channel|>" EITHER("final", "commentary") RARELY(" <|constrain|>json") "<|message|>",
        .text_close = "<|end|>" USUALLY("<|start|>assistant"),
        .strays = EITHER("<|start|>assistant",
                         "<|channel|>" LABEL "<|message|>" OR "<|channel|>" LABEL
                         "<|constrain|>" LABEL "<|message|>" OR "<|start|>" OR "<|channel|>" OR
                         "<|constrain|>" OR "<|message|>" OR "<|call|>" OR "<|return|>"),
        .trigger = "to=functions.",
        .head = HARMONY_RECIPIENT " " USUALLY("<|constrain|>")
            GAP EITHER("json", "JSON" OR "code" OR "") "<|message|>",
        .single_call = true,
    },
    {
        .name = "gemma-4",
        .signs = {"<|tool_call>call:"},
        .reasoning = &GEMMA_THOUGHT,
        .trigger = "<|tool_call>",
        .head = "<|tool_call>call:" NAME,
        .tail = "<tool_call|>",
        .syntax = FR_ARGUMENTS_BARE,
        .quote = "<|\"|>",
    },
    {
        .name = "command-r7b",
        .signs = {"<|START_ACTION|>"},
        .reasoning = &COHERE_THINKING,
        .text_open = "<|START_RESPONSE|>",
        .text_close = "<|END_RESPONSE|>",
        .trigger = "<|START_ACTION|>",
        .open = "<|START_ACTION|>[\n",
        .head = "{" GAP USUALLY(JSON_ID("tool_call_id")) COHERE_NAME ", " PARAMETERS,
        .tail = GAP "}",
        .separator = ",\n",
        .close = "\n]<|END_ACTION|>",
    },
    {
        .name = "deepseek-v3.2",
        .signs = {DSML, "function_calls>"},
        DSML_CALLS("function_calls", "tool_calls"),
    },
    {
        .name = "deepseek-v4",
        .signs = {DSML},
        DSML_CALLS("tool_calls", "function_calls"),
    },
    {
        .name = "deepseek-r1",
        .signs = {DEEPSEEK("calls▁begin"), "```json"},
        .reasoning = &THINK,
        .trigger = DEEPSEEK_BEGIN,
        .open = DEEPSEEK_BEGIN GAP,
        .head = USUALLY(DEEPSEEK("call▁begin")) "function" DEEPSEEK("sep") NAME "\n```json\n",
        .tail = "\n```" DEEPSEEK("call▁end"),
        .separator = "\n",
        .close = GAP DEEPSEEK("calls▁end"),
    },
    {
        .name = "deepseek-v3.1",
        .signs = {DEEPSEEK("calls▁begin")},
        .reasoning = &THINK,
        .trigger = DEEPSEEK_BEGIN,
        .open = DEEPSEEK_BEGIN GAP,
        .head = USUALLY(DEEPSEEK("call▁begin")) NAME DEEPSEEK("sep") GAP,
        .tail = GAP DEEPSEEK("call▁end"),
        .separator = GAP,
        .close = GAP DEEPSEEK("calls▁end"),
    },
    {
        .name = "kimi-k2",
        .signs = {"<|tool_calls_section_begin|>"},
        .reasoning = &THINK,
        .trigger = EITHER("<|tool_calls_section_begin|>", "<|tool_call_begin|>"),
        .open = USUALLY("<|tool_calls_section_begin|>" GAP),
        .head = "<|tool_call_begin|>" GAP KIMI_ID "<|tool_call_argument_begin|>" GAP,
        .tail = GAP "<|tool_call_end|>",
        .separator = GAP,
        .close = USUALLY(GAP "<|tool_calls_section_end|>"),
        .named_ids = true,
    },
    {
        .name = "minimax-m2",
        .signs = {"<minimax:tool_call>"},
        .reasoning = &THINK,
        .trigger = "<minimax:tool_call>",
        .open = "<minimax:tool_call>\n",
        .head = "<invoke name=\"" NAME "\">",
        .tail = "\n</invoke>",
        .separator = "\n",
        .close = "\n</minimax:tool_call>",
        .syntax = FR_ARGUMENTS_TAGGED,
        .key = "\n<parameter name=\"" KEY "\">",
        .value_end = "</parameter>",
    },
    {
        .name = "glm-4.5",
        .signs = {"<tool_call>", "<arg_key>"},
        .reasoning = &THINK,
        .trigger = "<tool_call>",
        .head = "<tool_call>" NAME,
        .tail = "\n</tool_call>",
        .separator = "\n",
        .syntax = FR_ARGUMENTS_TAGGED,
        .key = "\n<arg_key>" KEY "</arg_key>\n<arg_value>",
        .value_end = "</arg_value>",
    },
    {
        .name = "qwen3-coder",
        .signs = {"<function=", "<parameter="},
        .reasoning = &THINK,
        .trigger = "<tool_call>",
        .head = USUALLY("<tool_call>\n") "<function=" NAME ">",
        .tail = "\n</function>" USUALLY("\n</tool_call>"),
        .separator = "\n",
        .syntax = FR_ARGUMENTS_TAGGED,
        .key = "\n<parameter=" KEY ">",
        .value_end = "</parameter>",
        .padded = true,
    },
    {
        .name = "ministral",
        .signs = {"[TOOL_CALLS]", "[ARGS]"},
        .reasoning = &MISTRAL_THINK,
        .trigger = "[TOOL_CALLS]",
        .head = "[TOOL_CALLS]" NAME RARELY("[CALL_ID]" ID) "[ARGS]" GAP,
    },
    {
        .name = "mistral-nemo",
        .signs = {"[TOOL_CALLS]"},
        .reasoning = &THINK,
        .trigger = "[TOOL_CALLS]",
        .open = "[TOOL_CALLS]" GAP "[" GAP,
        .head = "{" GAP RARELY(JSON_ID("id")) JSON_HEAD,
        .unnamed_head = "{" GAP ARGUMENTS,
        .late_name = ", " JSON_NAME,
        .tail = RARELY(", \"id\": \"" ID "\"") GAP "}",
        .separator = ", ",
        .close = GAP "]",
    },
    {
        .name = "granite-3",
        .signs = {"<|start_of_role|>", "<|tool_call|>"},
        .reasoning = &THINK,
        .trigger = EITHER("<|tool_call|>", "<tool_call>"),
        .open = USUALLY("<|tool_call|>") RARELY("<tool_call>") GAP "[" GAP,
        .head = "{" GAP JSON_HEAD,
        .unnamed_head = "{" GAP ARGUMENTS,
        .late_name = ", " JSON_NAME,
        .tail = GAP "}",
        .separator = ", ",
        .close = GAP "]",
    },
    {
        .name = "nemotron",
        .signs = {"<TOOLCALL>"},
        .reasoning = &THINK,
        .trigger = "<TOOLCALL>",
        .open = "<TOOLCALL>" GAP "[" GAP,
        .head = "{" GAP JSON_HEAD,
        .unnamed_head = "{" GAP ARGUMENTS,
        .late_name = ", " JSON_NAME,
        .tail = GAP "}",
        .separator = ", ",
        .close = GAP "]" GAP "</TOOLCALL>",
    },
    {
        .name = "hermes",
        .signs = {"<tool_call>"},
        .reasoning = &THINK,
        .trigger = "<tool_call>",
        .head = "<" HERMES_TAG ">\n{" GAP JSON_HEAD,
        .unnamed_head = "<tool_call>\n{" GAP ARGUMENTS,
        .late_name = ", " JSON_NAME,
        .tail = GAP "}\n</" HERMES_TAG ">",
        .separator = "\n",
    },
    {
        .name = "lfm2",
        .signs = {"<|im_start|>", "List of tools: "},
        .reasoning = &THINK,
        .trigger = "<|tool_call_start|>",
        .open = "<|tool_call_start|>" GAP "[" GAP,
        PYTHON_CALLS,
        .close = GAP "]" GAP "<|tool_call_end|>",
    },
    {
        .name = "llama-4-pythonic",
        .signs = {"<|header_start|>", "[func_name1("},
        .reasoning = &THINK,
        .trigger = "<|python_start|>",
        .open = USUALLY("<|python_start|>" GAP) "[" GAP,
        PYTHON_CALLS,
        .close = GAP "]" USUALLY(GAP "<|python_end|>"),
    },
    {
        .name = "llama-4",
        .signs = {"<|header_start|>", "ipython"},
        .reasoning = &THINK,
        .trigger = "<|python_start|>",
        .open = EITHER("<|python_start|>" GAP, "<|python_start|><|python_end|>" OR ""),
        .head = "{" GAP RARELY(JSON_TYPE) JSON_NAME ", " PARAMETERS,
        .tail = GAP "}",
        .separator = EITHER("", ";" OR ",") GAP,
        .close = USUALLY(GAP "<|python_end|>"),
    },
    {
        .name = "llama-3",
        .signs = {"<|start_header_id|>", "ipython"},
        .reasoning = &THINK,
        .trigger = "<|python_tag|>",
        .head = RARELY("<|python_tag|>") "{" GAP RARELY(JSON_TYPE) JSON_NAME ", " PARAMETERS,
        .tail = GAP "}",
        .single_call = true,
    },
    {
        .name = "generic",
        .reasoning = &THINK,
        .trigger = "<tool_call>",
        .open = USUALLY("<tool_call>" GAP) "[" GAP,
        .head = "{" GAP JSON_HEAD,
        .tail = GAP "}",
        .separator = ", ",
        .close = GAP "]" USUALLY(GAP "</tool_call>"),
    },
};

const fr_call_format *fr_call_format_generic(void)
{
    return &FORMATS[FR_COUNT_OF(FORMATS) - 1];
}

const fr_call_format *fr_call_format_detect(const char *template_source)
{
    const fr_call_format *format = FORMATS;
    while ((format->signs[0] && !strstr(template_source, format->signs[0])) ||
           (format->signs[1] && !strstr(template_source, format->signs[1])))
        format++;
    return format;
}

fr_status fr_call_format_find(const char *name, const fr_call_format **format, fr_error *error)
{
    for (size_t i = 0; i < FR_COUNT_OF(FORMATS); i++) {
        *format = &FORMATS[i];
        if (strcmp(name, FORMATS[i].name) == 0) return FR_OK;
    }
    fr_buffer names = {0};
    for (size_t i = 0; i < FR_COUNT_OF(FORMATS); i++)
        fr_buffer_printf(&names, "%s%s", i ? ", " : "", FORMATS[i].name);
    fr_error_set(error, FR_ERR_ARGUMENT, "there is no chat format '%.100s', only %s", name,
                 fr_buffer_text(&names));
    fr_buffer_free(&names);
    return FR_ERR_ARGUMENT;
}

/* check_folder FOLDER...
 *
 * Prints a line for each: "ok", or why its model could not run if it had weights. */
#include <stdio.h>

#include "model/model.h"

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        fr_error error;
        puts(fr_model_check_folder(argv[i], &error) == FR_OK ? "ok" : error.message);
    }
    return 0;
}

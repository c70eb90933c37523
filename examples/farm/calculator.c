/* A calculator that explores its own parser: each comparison writes the input that flips it.
 *
 *   cc -o calculator calculator.c
 *   mpirun -np 4 python -m smpdc_mpi farm -i seeds -o corpus -f failed --max-idle 0 \
 *       -- ./calculator @@
 *
 * It has a bug, which the farm finds: look in failed/.
 */
#include <assert.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef MOST_OPERANDS
#define MOST_OPERANDS 3
#endif

static char text[64];
static size_t length, position;

/* Write what has been parsed so far, and then `next` unless it is 0. */
static void write_child(char next) {
    static int count;
    const char *folder = getenv("SYMCC_OUTPUT_DIR");
    char path[4200];
    if (!folder) return;
    snprintf(path, sizeof path, "%s/%06d", folder, count++);
    FILE *child = fopen(path, "wb");
    if (!child) {
        perror(path);
        exit(EXIT_FAILURE);
    }
    fwrite(text, 1, position, child);
    if (next) fputc(next, child);
    fclose(child);
}

static bool take(char wanted) {
    bool matches = position < length && text[position] == wanted;
    write_child(matches ? 0 : wanted);
    position += matches;
    return matches;
}

/* The first of `choices` that comes next, or 0. */
static char take_one_of(const char *choices) {
    while (*choices && !take(*choices)) choices++;
    return *choices;
}

static int apply(char operator, int left, int right) {
    if (operator == '+') return left + right;
    if (operator == '*') return left * right;
    assert(right != 0);
    return left / right;
}

int main(int argc, char **argv) {
    FILE *input = argc > 1 ? fopen(argv[1], "rb") : stdin;
    if (!input) {
        perror(argv[1]);
        return EXIT_FAILURE;
    }
    length = fread(text, 1, sizeof text, input);

    int value = 0;
    for (int operands = 0; operands < MOST_OPERANDS; operands++) {
        char operator = operands ? take_one_of("+*/") : '+';
        char digit = operator ? take_one_of("017") : 0;
        if (!digit) break;
        value = apply(operator, value, digit - '0');
    }
    printf("%.*s = %d\n", (int)position, text, value);
    return EXIT_SUCCESS;
}

/* routes FOLDER ROUNDS SCENE...: plays the scenes, each time in a new folder under FOLDER. */
#include "expect.h"

unsigned char noise[PAGE], text[PAGE];

long step(long result, const char *call, const char *operations) {
    if (result == -1) {
        perror(call);
        exit(1);
    }
    if (*operations)
        puts(operations);
    return result;
}

#define SCENE(name) {#name, name}
static const struct {
    const char *name;
    void (*play)(void);
} scenes[] = {
    SCENE(transfers), SCENE(copies),      SCENE(names), SCENE(mappings),  SCENE(reflinks),   SCENE(aio),
    SCENE(ring),      SCENE(hidden_ring), SCENE(jail),  SCENE(container), SCENE(unreadable),
};

int main(int count, char **words) {
    static char output[1 << 20];
    setvbuf(stdout, output, _IOFBF, sizeof output);
    for (int i = 0; i < PAGE; i++) {
        noise[i] = i;
        text[i] = "ab"[i % 2];
    }
    for (int round = atoi(words[2]); round > 0; round--)
        for (int word = 3; word < count; word++)
            for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++) {
                if (strcmp(words[word], scenes[i].name))
                    continue;
                char folder[256];
                snprintf(folder, sizeof folder, "%s/XXXXXX", words[1]);
                QUIET(mkdtemp(folder) ? chdir(folder) : -1);
                printf("in %s\n", folder);
                scenes[i].play();
            }
    return 0;
}

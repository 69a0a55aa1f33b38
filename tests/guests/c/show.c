// Prints the names and contents of the files in the folder that its argument names.

#include <dirent.h>
#include <stdio.h>

static int visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }

int main(int argc, char **argv) {
    struct dirent **entries;
    int count = argc == 2 ? scandir(argv[1], &entries, visible, alphasort) : -1;
    if (count < 0) {
        perror("scandir");
        return 1;
    }
    for (int i = 0; i < count; i++) {
        char path[4096], text[256] = "";
        snprintf(path, sizeof path, "%s/%s", argv[1], entries[i]->d_name);
        FILE *file = fopen(path, "r");
        if (!file || !fgets(text, sizeof text, file)) {
            perror(path);
            return 1;
        }
        fclose(file);
        printf("%s: %s\n", entries[i]->d_name, text);
    }
    return 0;
}

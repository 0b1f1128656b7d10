/* Bash takes longer to start than many programs take to run. For a *plain* line, which is a
 * program and its arguments, bash would only search PATH, adjust a few variables and exec. We do
 * the same in its place, and leave to bash whatever is in doubt or fails, so that messages and
 * statuses are its own too. */
#include "host/shell.h"
#include "host/blocks.h"
#include "host/in_child.h"
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define BLANKS " \t"
#define SYSTEM_BASH "/bin/bash"

/* In these lists each word has a space on both sides. */
static const char BUILT_IN[] =
    " . : alias bg bind break builtin caller case cd command compgen complete compopt continue"
    " coproc declare dirs disown do done echo elif else enable esac eval exec exit export false fc"
    " fg fi for function getopts hash help history if in jobs kill let local logout mapfile popd"
    " printf pushd pwd read readarray readonly return select set shift shopt source suspend test"
    " then time times trap true type typeset ulimit umask unalias unset until wait while ";
/* Variables that change what bash does, or that it rewrites; as do most that begin with BASH. */
static const char BASH_OWNS[] =
    " COMP_WORDBREAKS DIRSTACK EPOCHREALTIME EPOCHSECONDS EXECIGNORE FUNCNAME GROUPS HISTCMD IFS"
    " LINENO OPTARG OPTERR OPTIND PIPESTATUS POSIXLY_CORRECT POSIX_PEDANTIC PPID PS4 RANDOM SECONDS"
    " SHELLOPTS SRANDOM ";
/* Those that it does not pass on as they are, in ways that `exec_plain` follows. */
static const char BASH_DROPS[] = " _ OLDPWD PS1 PS2 PWD ";

enum { SHELL_WORDS = 6, ADDED_VARIABLES = 4 };

struct shell_line {
    char *bash[SHELL_WORDS];
    char **variables;
    const char *path;

    /* For a plain line. `words` is NULL for any other. */
    char *text, **words;
    char **kept, **added; /* the program's variables, and where more of them go */
    char *pwd, *oldpwd;   /* as they came, with their names */

    char program[sizeof "_=" + PATH_MAX], directory[sizeof "PWD=" + PATH_MAX];
};

/* Before the process is made */

static bool is_listed(const char *list, const char *word, size_t size) {
    for (const char *at = list; size && (at = memmem(at, strlen(at), word, size)); at++)
        if (at > list && at[-1] == ' ' && at[size] == ' ') return true;
    return false;
}

static char *find(char **variables, const char *name_and_sign) {
    size_t size = strlen(name_and_sign);
    while (*variables && strncmp(*variables, name_and_sign, size) != 0) variables++;
    return *variables;
}

static bool has_only_words(const char *line) {
    static const char LITERAL[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                  "0123456789%+,-./:=@_" BLANKS;
    return !line[strspn(line, LITERAL)];
}

/* With "=" it may be an assignment, and with "%" a job. */
static bool names_program(slice word) {
    return word.size && !memchr(word.data, '=', word.size) && *word.data != '%' &&
           !is_listed(BUILT_IN, word.data, word.size);
}

/* Whether bash, with this variable, might do more than run the program. */
static bool needs_bash(const char *variable, slice program) {
    slice rest = slice_of(variable);
    if (slice_skip(&rest, "BASH_FUNC_"))
        return rest.size >= program.size && !memcmp(rest.data, program.data, program.size);
    /* Bash raises the level, and lowers it again for the exec. */
    if (slice_skip(&rest, "SHLVL="))
        return !rest.size || rest.size > 2 || strspn(rest.data, "0123456789") < rest.size ||
               (rest.size > 1 && *rest.data == '0');
    size_t name = strcspn(variable, "=");
    return !name || slice_skip(&rest, "BASH") || is_listed(BASH_OWNS, variable, name);
}

static void keep_variables(shell_line *self, size_t count) {
    self->kept = self->added = (char **)must_calloc((count + ADDED_VARIABLES + 1) * sizeof(char *));
    for (char **each = self->variables; *each; each++)
        if (!is_listed(BASH_DROPS, *each, strcspn(*each, "="))) *self->added++ = *each;
    if (!find(self->variables, "SHLVL=")) *self->added++ = "SHLVL=0";
    self->pwd = find(self->variables, "PWD=");
    self->oldpwd = find(self->variables, "OLDPWD=");
}

static void prepare_if_plain(shell_line *self, const char *line) {
    line += strspn(line, BLANKS);
    slice program = {line, strcspn(line, BLANKS)};
    if (!self->path || !has_only_words(line) || !names_program(program)) return;
    size_t count = 0;
    for (; self->variables[count]; count++)
        if (needs_bash(self->variables[count], program)) return;
    keep_variables(self, count);
    char *rest = self->text = slice_text(slice_of(line));
    char **word = self->words = (char **)must_calloc((strlen(line) / 2 + 2) * sizeof *word);
    for (char *next; (next = strsep(&rest, BLANKS));)
        if (*next) *word++ = next;
}

static void write_arguments(char **into, char *shell, char *line) {
    *into++ = shell;
    /* Otherwise bash reads .bashrc if it seems to have been started by sshd. */
    if (!strcmp(shell, "bash")) *into++ = "--norc";
    *into++ = "-c";
    if (*line == '-' || *line == '+') *into++ = "--";
    *into++ = line;
    *into = NULL;
}

shell_line *shell_prepare(char ***argv, char **variables) {
    char **given = *argv + 1;
    if (!given[0] || *given[0] || !given[1] || !given[2]) return NULL;
    char *shell = given[1], *line = given[2];
    free((void *)*argv);
    *argv = (char **)must_calloc((1 + SHELL_WORDS) * sizeof **argv);
    write_arguments(*argv + 1, shell, line);

    shell_line *self = must_calloc(sizeof *self);
    write_arguments(self->bash, "bash", line);
    self->variables = variables;
    const char *path = find(variables, "PATH=");
    self->path = path ? path + strlen("PATH=") : NULL;
    strcpy(self->program, "_=");
    strcpy(self->directory, "PWD=");
    prepare_if_plain(self, line);
    return self;
}

void shell_free(shell_line *self) {
    if (!self) return;
    free(self->text);
    free((void *)self->words);
    free((void *)self->kept);
    free(self);
}

slice shell_shown(slice argv, slice *line) {
    slice mark, shell, shown;
    bool has_one = slice_split(&argv, 0, &mark) && !mark.size && slice_split(&argv, 0, &shell) &&
                   slice_split(&argv, 0, line) && slice_split(&argv, 0, &shown);
    return has_one ? shown : (slice){0};
}

/* In the new process */

IN_CHILD long look_at(const char *file, struct stat *facts) {
#ifdef SYS_newfstatat
    return CALL(newfstatat, AT_FDCWD, file, facts, 0);
#else
    return -ENOSYS;
#endif
}

/* Bash keeps a PWD that leads to the current directory, and an OLDPWD that leads to any. */
IN_CHILD bool add_directories(shell_line *self) {
    struct stat here = {0}, named = {0};
    if (look_at(".", &here)) return false;
    const char *pwd = self->pwd ? self->pwd + sizeof "PWD" : "";
    bool is_right = *pwd == '/' && !look_at(pwd, &named) && named.st_dev == here.st_dev &&
                    named.st_ino == here.st_ino;
    char *found = self->directory + sizeof "PWD";
    if (!is_right && (CALL(getcwd, found, PATH_MAX, 0, 0) < 0 || *found != '/')) return false;
    *self->added++ = is_right ? self->pwd : self->directory;
    if (self->oldpwd && !look_at(self->oldpwd + sizeof "OLDPWD", &named) && S_ISDIR(named.st_mode))
        *self->added++ = self->oldpwd;
    return true;
}

/* Writes the first file of that name on the path. Bash has its own ways with relative folders. */
IN_CHILD bool find_program(char *file, const char *path, const char *name) {
    for (const char *at = name; *at; at++)
        if (*at == '/') return join(file, &(const char *){""}, name);
    do {
        if (*path != '/' || !join(file, &path, name)) return false;
        if (!CALL(faccessat, AT_FDCWD, file, F_OK, 0)) return true;
    } while (*path++);
    return false;
}

IN_CHILD void exec_plain(shell_line *self) {
    char *file = self->program + sizeof "_";
    if (CALL(faccessat, AT_FDCWD, SYSTEM_BASH, X_OK, 0) ||
        !find_program(file, self->path, self->words[0]) || !add_directories(self))
        return;
    *self->added = self->program;
    CALL(execve, file, self->words, self->kept, 0);
}

/* A shortage is no reason to give the line to another shell, which may read it otherwise. */
IN_CHILD long exec_bash(const shell_line *self, const char *file) {
    long error = CALL(execve, file, self->bash, self->variables, 0);
    bool is_shortage = error == -E2BIG || error == -ENOMEM || error == -EAGAIN ||
                       error == -EMFILE || error == -ENFILE;
    return is_shortage ? error : 0;
}

UNSANITIZED long shell_exec(shell_line *self) {
    if (self->words) exec_plain(self);
    const char *path = self->path ? self->path : "";
    char file[PATH_MAX];
    long error = 0;
    do {
        if (join(file, &path, "bash") && *file == '/') error = exec_bash(self, file);
    } while (!error && *path++);
    return error ? error : exec_bash(self, SYSTEM_BASH);
}

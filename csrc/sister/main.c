/* tm-sister: everything that tm runs on a host. */
#include <stdio.h>
#include <string.h>

#include "copy/copy.h"
#include "sister/bridge.h"
#include "sister/checkup.h"
#include "sister/knock.h"
#include "sister/proxy.h"
#include "sister/serve.h"

int main(int argc, char **argv) {
    const char *command = argc > 1 ? argv[1] : "";
    if (strcmp(command, "serve") == 0 || strcmp(command, "local") == 0)
        return serve_main(argc - 1, argv + 1);
    if (strcmp(command, "version") == 0) return puts(TM_VERSION) < 0;
    if (strcmp(command, "copy") == 0) return copy_main(argc - 1, argv + 1);
    if (strcmp(command, "checkup") == 0) return checkup_main();
    if (strcmp(command, "knock") == 0) return knock_main(argc - 2, argv + 2);
    if (strcmp(command, "bridge") == 0) return bridge_main(argc - 1, argv + 1);
    if (strcmp(command, "-c") == 0 && argc == 3) return proxy_main(argv[2]);
    (void)fputs("usage: tm-sister serve JOB (--label LABEL | --label-from VARIABLE) [--listen IP]\n"
                "                 [--port N | A-B] [--patience SECONDS] [--link-on-stdio]\n"
                "                 [--label-prefix TEXT]\n"
                "       tm-sister local JOB COUNT [--patience SECONDS] [--label-prefix TEXT]\n"
                "                 [--outlive]\n"
                "       tm-sister version | copy ... | checkup | knock IP:PORT... | bridge ...\n",
                stderr);
    return 2;
}

# The C under AddressSanitizer, UBSan and LeakSanitizer: unit tests, a short seeded fuzz of each
# parser, and a sister with its PMIx helper and a user of libtm for the system tests. Also a build
# with flags that oppose the hardening. `make test-c` in the project's root runs them all.
# For a long fuzz: make -C tests/c fuzz RUNS=100000000 SEED=0
CC := clang
ROOT := ../..
SOURCE := $(ROOT)/csrc
OUT := $(ROOT)/build/c-tests
GENERATED := $(ROOT)/build/native/generated
RUNS := 30000
SEED := 1
VERSION := $(shell sed -n 's/^VERSION = //p' $(ROOT)/tm/_version.py)
CFLAGS := -std=gnu11 -D_GNU_SOURCE -I$(SOURCE) -I$(GENERATED) -DTM_VERSION='$(VERSION)' -g -O1 \
	-Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover=all \
	-fno-omit-frame-pointer -MMD
LDLIBS := -lssl -lcrypto -lpthread -Wl,-z,now
MAKEFLAGS += -j2 --silent
vpath %.c $(SOURCE) $(GENERATED)

PRODUCT := messages.o helper_image.o $(patsubst $(SOURCE)/%.c,%.o,$(filter-out \
	$(SOURCE)/binding/% $(SOURCE)/libtm/% $(SOURCE)/pmix/% %/main.c,$(wildcard $(SOURCE)/*/*.c)))
LIBTM := $(patsubst $(SOURCE)/%.c,%.o,$(wildcard $(SOURCE)/libtm/*.c))
TESTS := $(basename $(wildcard test_*.c))
FUZZERS := $(basename $(wildcard fuzz_*.c))

.PHONY: all fuzz hardened sister $(TESTS) $(FUZZERS)
.SECONDARY:
all: $(TESTS) fuzz hardened sister $(OUT)/libtm_client
fuzz: $(FUZZERS)
sister: $(OUT)/tm-sister

# It writes files, which is slow.
fuzz_archive: RUNS := 2000
# Each input is a whole conversation.
fuzz_libtm fuzz_orders fuzz_strangers fuzz_spool fuzz_helper: RUNS := 5000
fuzz_letters: RUNS := 2000

$(TESTS): %: $(OUT)/%
	$<

$(FUZZERS): %: $(OUT)/%
	./fuzz.sh $< -seed=$(SEED) -runs=$(RUNS) -max_len=4096 -len_control=0 -timeout=60

$(OUT)/tm-sister: $(addprefix $(OUT)/plain/,sister/main.o leak_check.o $(PRODUCT))
	$(CC) $(CFLAGS) $^ -Wl,--wrap=_exit $(LDLIBS) -o $@

# The sister carries a PMIx helper that is sanitized too.
$(OUT)/tm-pmix: $(addprefix $(OUT)/plain/,net/owner.o $(filter messages.o wire/%,$(PRODUCT)) \
		$(patsubst $(SOURCE)/%.c,%.o,$(wildcard $(SOURCE)/pmix/*.c)))
	$(CC) $(CFLAGS) $^ -o $@

$(OUT)/plain/helper_image.o: $(OUT)/tm-pmix
$(OUT)/plain/helper_image.o: private CFLAGS += -DIMAGE='"$(OUT)/tm-pmix"'
# No fuzzer runs it, so any bytes will do.
$(OUT)/covered/helper_image.o: CFLAGS += -DIMAGE='"helper_image.c"'

# Flags that ask for the opposite must change nothing.
hardened:
	cd $(ROOT) && CFLAGS='-g -O0 -fno-pie -fno-stack-protector -Wp,-D_FORTIFY_SOURCE=0' \
		LDFLAGS='-no-pie -Wl,-z,lazy,-z,norelro,-z,execstack -Wl,-rpath,/opt' \
		.venv/bin/python build_ext.py build/c-tests/native
	$(ROOT)/.venv/bin/python $(ROOT)/tests/hardening.py $(OUT)/native
	echo "ok $@"

$(OUT)/libtm_client: $(addprefix $(OUT)/plain/,libtm_client.o $(LIBTM) \
		$(filter messages.o wire/%,$(PRODUCT)))
	$(CC) $(CFLAGS) $^ -o $@
$(OUT)/plain/libtm_client.o: CFLAGS += -I$(SOURCE)/libtm

$(addprefix $(OUT)/,$(TESTS)): $(OUT)/%: $(addprefix $(OUT)/plain/,%.o support.o $(PRODUCT))
	$(CC) $(CFLAGS) $^ $(WRAPPED) $(LDLIBS) -o $@
$(OUT)/test_tasks: WRAPPED := -Wl,--wrap=node_reply,--wrap=node_push,--wrap=node_standing

$(addprefix $(OUT)/,$(FUZZERS)): $(OUT)/%: $(addprefix $(OUT)/covered/,%.o support.o $(PRODUCT))
	$(CC) $(CFLAGS) -fsanitize=fuzzer $^ $(WRAPPED) $(LDLIBS) -o $@
$(OUT)/fuzz_frames: WRAPPED := -Wl,--wrap=blob_new
$(OUT)/fuzz_spool: WRAPPED := -Wl,--wrap=pwrite,--wrap=offload
$(OUT)/covered/host/spool.o: CFLAGS += -DSPOOL_PIECE=4096
$(OUT)/fuzz_strangers: WRAPPED := -Wl,--wrap=clock_gettime
$(OUT)/fuzz_helper: $(addprefix $(OUT)/covered/pmix/,namespace.o library.o door.o)
MOCKED := node_reply node_push node_push_quietly node_standing child_start posix_spawn \
	posix_spawn_file_actions_adddup2 execvp syscall kill waitid wait4 open openat access fstatat \
	renameat offload offload_socket folder_check clock_gettime
$(OUT)/fuzz_orders $(OUT)/fuzz_letters: WRAPPED := $(MOCKED:%=-Wl,--wrap=%)
$(OUT)/fuzz_orders $(OUT)/fuzz_letters: $(OUT)/covered/mock_host.o
$(OUT)/fuzz_libtm: $(addprefix $(OUT)/covered/,$(LIBTM))

$(OUT)/covered/%.o: %.c
	mkdir -p $(@D)
	$(CC) $(CFLAGS) -fsanitize=fuzzer-no-link -c $< -o $@

$(OUT)/plain/%.o: %.c
	mkdir -p $(@D)
	$(CC) $(CFLAGS) -c $< -o $@

-include $(wildcard $(OUT)/*/*.d $(OUT)/*/*/*.d)

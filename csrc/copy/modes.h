/* What a copy does about the modes and owners of the files that it replaces. */
#ifndef TM_COPY_MODES_H
#define TM_COPY_MODES_H

#include "copy/staging.h"

/* "keep", or "CLEARED:ADDED" in octal. */
bool mode_policy_parse(mode_policy *policy, const char *text);
/* Whether the user has asked for certain modes. */
bool mode_policy_is_explicit(const mode_policy *policy);

/* Notes what the policy keeps of `old`, which the entry will replace. Changes no file. */
void modes_inherit(const copy_staging *staging, staged_entry *entry, const struct stat *old);
/* The mode that a file is to get. All of its names share it. */
mode_t modes_wanted(const copy_staging *staging, const staged_entry *entry);
/* Gives a staged file its mode and owner, as the last step before it is installed. */
bool modes_apply(const copy_staging *staging, const staged_entry *entry);
/* Names a source's files that more users can read now, unless the user chose their modes. */
void modes_warn(const copy_staging *staging, const staged_entry *root);

#endif

/* The hidden folders that hold unfinished copies, and deleting them.
 *
 * Only we can enter a scratch folder. It lies in the folder that its items are for, so they are on
 * the right file system, and inherit the group and default ACL that a file made there would.
 *
 * Its name says which process made it. So a later copy can remove what one left that was killed,
 * and never touches the work of one that is alive, or that it cannot see, such as another host's
 * on a shared file system. The items' names start with the folder's, so nothing is deleted from
 * some other folder that has been renamed to pass for scratch. */
#ifndef TM_COPY_SCRATCH_H
#define TM_COPY_SCRATCH_H

#include "copy/places.h"

/* A new name in our scratch folder in `home`, or NULL with errno. The first call makes that folder,
 * and removes from `home` the scratch of our user's dead processes. */
place *scratch_item(place *home);
bool is_scratch_name(const char *name);
/* Removes our scratch folders from all the places of a tree. */
void scratch_clear(place *top);
/* Deletes a file or a tree that no other user can reach, read-only folders included. */
void scratch_remove(place *item);

#endif

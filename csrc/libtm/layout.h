/* A job's hosts and slots, and the spans that place tasks on them. No I/O. */
#ifndef TM_LIBTM_LAYOUT_H
#define TM_LIBTM_LAYOUT_H
#include "libtm/public.h"
#include "messages.h"

typedef struct {
    blob packed;
    msg_job_settings settings; /* It points into `packed`. */
    int hosts, slots;
    int *host_of;    /* by slot */
    bool *is_closed; /* by host: it is joining, is leaving or has left */
} layout;

/* Replaces the layout by that of these `JobSettings`. False if they make no sense. */
bool layout_read(layout *self, blob settings);
void layout_free(layout *self);
/* -1 if there is no such slot. */
int layout_host_of(const layout *self, tm_node_id slot);
/* Why no task can start on the slot, or TM_SUCCESS. */
int layout_refusal(const layout *self, tm_node_id slot);
/* Returns how many slots take work, and lists them unless `into` is NULL. */
int layout_open_slots(const layout *self, tm_node_id *into);
/* The spans that start task `i` on `where[i]`, unless that is refused. As in
 * tm/_wire/placement.py, a regular list makes one span however long it is. */
wire_items layout_place(const layout *self, const tm_node_id *where, int size);

#endif

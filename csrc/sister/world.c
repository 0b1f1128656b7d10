#include "host/folder_repair.h"
#include "sister/daemon.h"
#include <unistd.h>

/* From the links to the node */

static void on_frame(net *links, uint64_t link, wire_any frame, blob body) {
    sister *self = OWNER_OF(links, sister, net);
    if (clients_frame(&self->clients, link, frame, body)) return;
    /* Orders that were sent before the job gave this host up must not be carried out after. */
    if (frame.type->tag == TAG_HELLO) link_distrust_if_stale(links, link);
    node_frame(self->node, link, frame, body);
}

static void on_closed(net *links, uint64_t link, int error) {
    sister *self = OWNER_OF(links, sister, net);
    if (!clients_closed(&self->clients, link)) node_closed(self->node, link, error);
}

static void on_dialled(net *links, uint64_t dial, uint64_t link, int error) {
    node_dialled(OWNER_OF(links, sister, net)->node, dial, link, error);
}

static void on_alarm(timer *fired) {
    node_alarm(OWNER_OF(fired, sister, alarm)->node);
}

/* From the node to the rest */

static net *net_of(void *context) {
    return &((sister *)context)->net;
}

static void send_frame(void *context, uint64_t link, int lane, slice trailer, blob body) {
    link_send(net_of(context), link, lane, trailer, body);
}

static void flush(void *context) {
    net_write(net_of(context));
}

static void close_link(void *context, uint64_t link) {
    link_close(net_of(context), link);
}

static void expect(void *context, uint64_t link, double silence) {
    link_expect(net_of(context), link, silence);
}

static uint64_t dial(void *context, const msg_child *child) {
    return net_dial(net_of(context), child->addresses, child->label, child->timeout);
}

static slice ip_of(void *context, uint64_t link, bool far) {
    sister *self = context;
    link_ip(&self->net, link, far, self->ips[far]);
    return slice_of(self->ips[far]);
}

static void set_alarm(void *context, double seconds) {
    sister *self = context;
    timer_set(&self->net.loop, &self->alarm, seconds, on_alarm);
}

static void configure(void *context, int64_t index, const msg_host_settings *settings) {
    sister *self = context;
    self->settings = settings;
    self->notes->patience = settings->stopped_daemon;
    net_set_heartbeat(&self->net, settings->heartbeat);
    host_configure(self->host, index, settings);
    folder_watch(self->host, &self->net);
}

static void configure_again(sister *self, const errand *order) {
    msg_host_settings settings;
    if (wire_decode(blob_slice(order->body), &TYPE_HOST_SETTINGS, &settings)) {
        blob_release(self->later_packed);
        self->later_packed = blob_share(order->body);
        self->later_settings = settings;
        self->settings = &self->later_settings;
        host_configure_again(self->host, self->settings);
    }
    node_reply(self->node, order->number, (wire_list){0});
}

static void act(void *context, const errand *order) {
    sister *self = context;
    if (order->order.type->tag == TAG_TO_CLIENT)
        clients_deliver(&self->clients, order);
    else if (order->order.type->tag == TAG_CONFIGURE)
        configure_again(self, order);
    else
        host_act(self->host, order);
}

static void leave(void *context, enum departure why, slice reason) {
    sister *self = context;
    self->node_has_left = true;
    self->departure = why;
    buffer_append_slice(&self->reason, reason);
}

bool world_open(sister *self) {
    static const net_handlers handlers = {on_frame, on_closed, on_dialled};
    static const node_world world = {send_frame, flush,     close_link, expect, dial,
                                     ip_of,      set_alarm, configure,  act,    leave};
    if (!net_open(&self->net, &handlers, self->boot->key, self->boot->label)) return false;
    self->node = node_new(&world, self, getpid(), self->boot->patience);
    self->clients = (clients){.net = &self->net, .node = self->node};
    return true;
}

/* All of `tm copy` that reads and writes files, on the hosts and for the client.
 *
 *     copy send SRC...       writes an archive to stdout
 *     copy measure SRC...    prints how long that would be
 *     copy receive DEST      unpacks the archive on stdin
 *     copy collect SRC...    unpacks many hosts' archives of these; see collector.h
 *
 *     --literal              do not replace "{host}" and "~"
 *     --glob                 sources may be patterns
 *     --mode keep | C:A      keep the modes of replaced files, or clear and add these octal bits
 *     --keep-owner           keep the owners of replaced files
 *     --sudo                 work as root */
#ifndef TM_COPY_COPY_H
#define TM_COPY_COPY_H

/* argv[0] is "copy". Returns the exit status. */
int copy_main(int argc, char **argv);

#endif

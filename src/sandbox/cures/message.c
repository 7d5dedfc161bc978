/* Putting together what is sent to hermetic. */

#include "compiles.h"

void put_bytes(struct message *message, const void *bytes, size_t size) {
    enum { SYS_MREMAP = 25, MAY_MOVE = 1, READ_WRITE = 3, PRIVATE_ANONYMOUS = 0x22 };
    if (message->size + size > message->room) {
        size_t room = 2 * (message->size + size) + (1 << 18);
        long place = message->room ? call6(SYS_MREMAP, (long)message->bytes, message->room, room, MAY_MOVE, 0, 0)
                                   : call6(SYS_MMAP, 0, room, READ_WRITE, PRIVATE_ANONYMOUS, -1, 0);
        if ((message->is_cut |= place < 0)) return;
        message->bytes = (char *)place;
        message->room = room;
    }
    char *to = message->bytes + message->size;
    message->size += size;
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(bytes), "+c"(size) : : "memory");
}

void put_number(struct message *message, uint64_t number) { put_bytes(message, &number, sizeof number); }

void put_text(struct message *message, const char *bytes, size_t size) {
    put_number(message, size);
    put_bytes(message, bytes, size);
}

void put_string(struct message *message, const char *string) {
    size_t size = 0;
    while (string[size]) size++;
    put_text(message, string, size);
}

void put_status(struct message *message, long result, const struct status *status) {
    put_number(message, -result);
    if (result) return;
    uint64_t fields[] = {
        status->device, status->inode, status->mode, status->links, status->size,
        status->modified.seconds * 1000000000ull + status->modified.nanoseconds,
        status->changed.seconds * 1000000000ull + status->changed.nanoseconds,
    };
    put_bytes(message, fields, sizeof fields);
}

int write_all(long file, const char *bytes, size_t size) {
    while (size) {
        long count = call(SYS_WRITE, file, (long)bytes, size);
        if (count == INTERRUPTED) continue;
        if (count <= 0) return 0;
        bytes += count;
        size -= count;
    }
    return 1;
}

char *with_number(char buffer[static 64], const char *start, long number, const char *end) {
    char digits[24], *first = digits + sizeof digits;
    *--first = 0;
    do *--first = '0' + (unsigned long)number % 10;
    while ((number = (unsigned long)number / 10));
    join(buffer, 64, (const char *[]){start, first, end, NULL});
    return buffer;
}

int64_t file_clock(void) {
    enum { REAL_TIME_COARSE = 5 };
    int64_t time[2] = {0, 0};
    call(SYS_CLOCK_GETTIME, REAL_TIME_COARSE, (long)time, 0);
    return time[0] * 1000000000 + time[1];
}

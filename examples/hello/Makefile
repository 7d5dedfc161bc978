CFLAGS = -O2

hello: main.o greeting.o
	$(CC) $(LDFLAGS) -o $@ $^

main.o greeting.o: greeting.h

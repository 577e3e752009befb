// The two loops that find a core's limits. BYTES, the vector width, comes from the command line.

typedef float vector __attribute__((vector_size(BYTES)));
enum { CHAINS = 12, STREAMS = 4 };

// Independent multiply-adds in registers. Returns the floating-point operations done.
double multiply_add(long steps, float *seed) {
    vector sums[CHAINS], scale = *seed + (vector){0};
    for (int i = 0; i < CHAINS; i++) sums[i] = scale * (float)i;
    for (long step = 0; step < steps; step++)
#pragma GCC unroll 16
        for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * scale + scale;
    for (int i = 0; i < CHAINS; i++) *seed += sums[i][0];
    return 2.0 * steps * CHAINS * (BYTES / sizeof(float));
}

// Reads aligned memory, in several streams to keep the prefetchers busy. Returns the bytes read.
double stream(long steps, const volatile vector *memory, long bytes) {
    long length = bytes / BYTES / STREAMS;
    for (long step = 0; step < steps; step++)
        for (long at = 0; at < length; at++)
#pragma GCC unroll 16
            for (int i = 0; i < STREAMS; i++) (void)memory[i * length + at];
    return 1.0 * steps * length * STREAMS * BYTES;
}

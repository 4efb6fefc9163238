// The smallest kernels that show whether a launch reaches the device as it was meant.

extern "C" __global__ void add(unsigned* values, unsigned amount) { values[threadIdx.x] += amount; }

struct alignas(128) Opaque {  // as a tensor map is passed
    unsigned long long words[16];
};

struct Triple {
    unsigned first, second, third;
};

extern "C" __global__ void echo(
    unsigned long long* out, unsigned char byte, Triple triple,
    const __grid_constant__ Opaque opaque, unsigned short last) {
    const unsigned long long small[] = {byte, triple.first, triple.second, triple.third, last};
#pragma unroll
    for (int i = 0; i < 5; ++i) out[i] = small[i];
#pragma unroll
    for (int i = 0; i < 16; ++i) out[5 + i] = opaque.words[i];
}

extern "C" __global__ void shape(unsigned* out) {
    if (blockIdx.x + blockIdx.y + blockIdx.z + threadIdx.x + threadIdx.y + threadIdx.z) return;
    out[0] = gridDim.x, out[1] = gridDim.y, out[2] = gridDim.z;
    out[3] = blockDim.x, out[4] = blockDim.y, out[5] = blockDim.z;
}

extern "C" __global__ void reverse(unsigned* values, unsigned first_word) {
    extern __shared__ unsigned staged[];
    staged[first_word + threadIdx.x] = values[threadIdx.x];
    __syncthreads();
    values[threadIdx.x] = staged[first_word + blockDim.x - 1 - threadIdx.x];
}

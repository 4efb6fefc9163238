// y = a x + y, four floats at a time.
extern "C" __global__ void axpy4(float a, const float4* x, float4* y, int n4) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n4; i += gridDim.x * blockDim.x) {
    float4 u = x[i], v = y[i];
    y[i] = make_float4(a * u.x + v.x, a * u.y + v.y, a * u.z + v.z, a * u.w + v.w);
  }
}

template <class Op>
__device__ float block_reduce(float v, float identity, Op op) {
  __shared__ float partial[32];
  for (int d = 16; d; d /= 2) v = op(v, __shfl_xor_sync(~0u, v, d));
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = v;
  __syncthreads();
  v = threadIdx.x % 32 < blockDim.x / 32 ? partial[threadIdx.x % 32] : identity;
  for (int d = 16; d; d /= 2) v = op(v, __shfl_down_sync(~0u, v, d));
  return __shfl_sync(~0u, v, 0);
}

// One block per row.
extern "C" __global__ void softmax(const float* x, float* y, int n) {
  x += (size_t)blockIdx.x * n;
  y += (size_t)blockIdx.x * n;
  float top = -3e38f, total = 0;
  for (int i = threadIdx.x; i < n; i += blockDim.x) top = fmaxf(top, x[i]);
  top = block_reduce(top, -3e38f, [](float a, float b) { return fmaxf(a, b); });
  for (int i = threadIdx.x; i < n; i += blockDim.x) total += expf(x[i] - top);
  total = block_reduce(total, 0.f, [](float a, float b) { return a + b; });
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = expf(x[i] - top) / total;
}

// What the source of the kernels needs to compile as C.
#define FUNCTION static __attribute__((unused))
#define SHARED_FUNCTION FUNCTION
#define UNROLLED
#define ROLLED
#define BITS_AS(To, From, x) (((union { From from; To to; }){.from = (x)}).to)
#define __uint_as_float(x) BITS_AS(float, unsigned, x)
#define __float_as_uint(x) BITS_AS(unsigned, float, x)
#define __longlong_as_double(x) BITS_AS(double, long long, x)
#define __double_as_longlong(x) BITS_AS(long long, double, x)
#define __threadfence() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#define __threadfence_system() __atomic_thread_fence(__ATOMIC_SEQ_CST)

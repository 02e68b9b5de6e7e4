/* What one core can do: a bootstrap filter written by hand for each workload and vectorised by the compiler.
 *
 *   yardstick logistic|pk DATA.csv    prints ns per particle-step, and the mean and SD of the log-likelihood
 */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define PARTICLES 1024
#define PAIRS (PARTICLES / 2)
#define EACH(i, n) for (int i = 0; i < (n); i++)

typedef union { float real; uint32_t bits; } Single;
typedef union { double real; uint64_t bits; } Double;

static uint32_t generator[4][PAIRS];
static float noise[PARTICLES];
static double state[3][PARTICLES], weight[PARTICLES], copy[PARTICLES];
static int parent[PARTICLES + 1];
static uint64_t counter;

static uint64_t random_bits(void) { /* SplitMix64 */
    uint64_t v = ++counter * 0x9E3779B97F4A7C15u;
    v = (v ^ v >> 30) * 0xBF58476D1CE4E5B9u;
    v = (v ^ v >> 27) * 0x94D049BB133111EBu;
    return v ^ v >> 31;
}

static inline uint32_t next_word(int lane) { /* xoshiro128++ */
    uint32_t a = generator[0][lane], b = generator[1][lane], c = generator[2][lane], d = generator[3][lane];
    uint32_t sum = a + d, ac = a ^ c, bd = b ^ d;
    generator[0][lane] = a ^ bd, generator[1][lane] = b ^ ac;
    generator[2][lane] = ac ^ b << 9, generator[3][lane] = bd << 11 | bd >> 21;
    return (sum << 7 | sum >> 25) + a;
}

static void fill_noise(void) { /* Box-Muller by short series, as in sdepf_kernels/noise.py */
    EACH(i, PAIRS) {
        Single u = {(float)(int32_t)(next_word(i) >> 1) + 0.5f};
        int32_t k = (int32_t)(u.bits - 0x3F3504F3u) >> 23;
        u.bits -= (uint32_t)k << 23;
        float s = (u.real - 1) / (u.real + 1), q = s * s;
        float radius = sqrtf(fabsf((31 - k) * 0.6931472f - s * (2 + q * (2.f / 3 + q * (2.f / 5 + q * (2.f / 7))))));
        uint32_t word = next_word(i);
        float angle = (int32_t)(word << 2) * (0.7853982f / 2147483648.f), a2 = angle * angle;
        float sine = angle * (1 + a2 * (-1.f / 6 + a2 * (1.f / 120 + a2 * (-1.f / 5040))));
        float cosine = 1 + a2 * (-0.5f + a2 * (1.f / 24 + a2 * (-1.f / 720 + a2 * (1.f / 40320))));
        Single x = {radius * (cosine + sine)}, y = {radius * (cosine - sine)};
        x.bits ^= word & 0x80000000u, y.bits ^= word << 1 & 0x80000000u;
        noise[i] = x.real, noise[PAIRS + i] = y.real;
    }
}

static inline double series_exp(double x) { /* for |x| < 700 */
    Double power = {x * M_LOG2E + (0x1.8p52 + 1023)};
    double r = x - (power.real - (0x1.8p52 + 1023)) * M_LN2, q = r * r;
    double low = 1 + r + q * (1. / 2 + r * (1. / 6)), middle = 1. / 24 + r * (1. / 120) + q * (1. / 720 + r * (1. / 5040));
    double high = 1. / 40320 + r * (1. / 362880) + q * (1. / 3628800 + r * (1. / 39916800) + q * (1. / 479001600));
    power.bits <<= 52;
    return (low + q * q * (middle + q * q * high)) * power.real;
}

static void step(int is_pk, double h) {
    double *seen = state[0], *depot = state[1], *wander = state[2], root = sqrt(h);
    fill_noise();
    if (is_pk) EACH(i, PARTICLES) {
        seen[i] += depot[i] * (1.5 / 32 * h) - series_exp(wander[i]) * seen[i] * (2.8 / 32 * h);
        depot[i] *= 1 - 1.5 * h;
        wander[i] = wander[i] * (1 - 0.5 * h) + noise[i] * (0.3 * root);
    }
    else EACH(i, PARTICLES) seen[i] *= 1 + 0.8 * h - seen[i] * (0.08 * h) + noise[i] * (0.15 * root);
}

static double observe(double y, double sd, int states) { /* then resample systematically */
    double nearest = INFINITY, total = 0, position = (random_bits() >> 11) * 0x1p-53;
    EACH(i, PARTICLES) weight[i] = (y - state[0][i]) * (y - state[0][i]) * (0.5 / sd / sd);
    EACH(i, PARTICLES) nearest = weight[i] < nearest ? weight[i] : nearest;
    EACH(i, PARTICLES) weight[i] = series_exp(nearest - weight[i] < -700 ? -700 : nearest - weight[i]);
    EACH(i, PARTICLES) total += weight[i];
    memset(parent, 0, sizeof parent);
    EACH(i, PARTICLES - 1) parent[(int)(position += weight[i] * (PARTICLES / total))] = i + 1;
    EACH(i, PARTICLES - 1) parent[i + 1] = parent[i + 1] > parent[i] ? parent[i + 1] : parent[i];
    EACH(k, states) {
        EACH(i, PARTICLES) copy[i] = state[k][parent[i]];
        memcpy(state[k], copy, sizeof copy);
    }
    return log(total / PARTICLES / sd / sqrt(2 * M_PI)) - nearest;
}

int main(int count, char **arguments) {
    FILE *file = count == 3 ? fopen(arguments[2], "r") : 0;
    if (!file || fscanf(file, "%*s")) return 2;
    int is_pk = arguments[1][0] == 'p', rows = 0, runs = 400;
    double time[65] = {0}, dv[65], best = INFINITY, sum = 0, squares = 0;
    while (rows < 64 && fscanf(file, "%*d,%lf,%lf", time + rows + 1, dv + rows + 1) == 2) rows++;
    EACH(run, runs) {
        struct timespec began, ended;
        clock_gettime(CLOCK_MONOTONIC, &began);
        double value = 0, steps = 0;
        EACH(k, 4) EACH(i, PAIRS) generator[k][i] = random_bits();
        EACH(i, PARTICLES) state[0][i] = is_pk ? 0 : 0.5, state[1][i] = 320, state[2][i] = 0;
        EACH(j, rows) {
            double gap = time[j + 1] - time[j], cuts = ceil(gap / 0.05 * (1 - 1e-9));
            EACH(k, cuts) step(is_pk, gap / cuts);
            value += observe(dv[j + 1], is_pk ? 0.5 : 0.4, is_pk ? 3 : 1), steps += cuts * PARTICLES;
        }
        clock_gettime(CLOCK_MONOTONIC, &ended);
        best = fmin(best, ((ended.tv_sec - began.tv_sec) * 1e9 + ended.tv_nsec - began.tv_nsec) / steps);
        sum += value, squares += value * value;
    }
    printf("%.3f %.4f %.4f\n", best, sum / runs, sqrt((squares - sum * sum / runs) / (runs - 1)));
}

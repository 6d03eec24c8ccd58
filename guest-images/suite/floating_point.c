// floating-point ROUNDS: four kinds of numerical code. Every round prints the same line, and any
// processor that follows IEEE 754 prints the same as any other.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

// Scalar doubles, with division and square roots.
static double orbits(void) {
  enum { kBodies = 12, kSteps = 100 };
  double place[kBodies][3];
  double speed[kBodies][3] = {0};
  for (int i = 0; i < kBodies; ++i) {
    for (int k = 0; k < 3; ++k) place[i][k] = (i * (k + 3) % 13) / 3.0 + i * 0.1;
  }
  for (int step = 0; step < kSteps; ++step) {
    for (int i = 0; i < kBodies; ++i) {
      for (int j = 0; j < i; ++j) {
        double apart[3];
        double square = 0.01;
        for (int k = 0; k < 3; ++k) {
          apart[k] = place[i][k] - place[j][k];
          square += apart[k] * apart[k];
        }
        const double pull = 0.01 / (square * sqrt(square));
        for (int k = 0; k < 3; ++k) {
          speed[i][k] -= apart[k] * pull;
          speed[j][k] += apart[k] * pull;
        }
      }
    }
    for (int i = 0; i < kBodies; ++i) {
      for (int k = 0; k < 3; ++k) place[i][k] += 0.01 * speed[i][k];
    }
  }
  return place[0][0] + place[kBodies / 2][1] + place[kBodies - 1][2];
}

// Packed doubles: Gaussian elimination, which gives the determinant.
static double determinant(void) {
  enum { kOrder = 64 };
  static double matrix[kOrder][kOrder];
  for (int i = 0; i < kOrder; ++i) {
    for (int j = 0; j < kOrder; ++j) matrix[i][j] = 1.0 / (1 + i + 2 * j) + (i == j);
  }
  double product = 1;
  for (int pivot = 0; pivot < kOrder; ++pivot) {
    product *= matrix[pivot][pivot];
    for (int i = pivot + 1; i < kOrder; ++i) {
      const double factor = matrix[i][pivot] / matrix[pivot][pivot];
      for (int j = pivot; j < kOrder; ++j) matrix[i][j] -= factor * matrix[pivot][j];
    }
  }
  return product;
}

// Packed floats: heat spreads over a plate.
static float diffusion(void) {
  enum { kSide = 66, kSteps = 10 };
  static float plates[2][kSide][kSide];
  for (int y = 0; y < kSide; ++y) {
    for (int x = 0; x < kSide; ++x) plates[0][y][x] = plates[1][y][x] = 1 + (float)(x * y % 17) / 7;
  }
  for (int step = 0; step < kSteps; ++step) {
    const float(*restrict old)[kSide] = plates[step % 2];
    float(*restrict new)[kSide] = plates[1 - step % 2];
    for (int y = 1; y < kSide - 1; ++y) {
      for (int x = 1; x < kSide - 1; ++x) {
        new[y][x] =
            0.2F * (old[y][x] + old[y - 1][x] + old[y + 1][x] + old[y][x - 1] + old[y][x + 1]);
      }
    }
  }
  float trace = 0;
  for (int i = 0; i < kSide; ++i) trace += plates[kSteps % 2][i][i];
  return trace;
}

// The C library's functions, whose last bits depend on whether the processor has FMA.
static double integral(void) {
  enum { kPoints = 1500 };
  double sum = 0;
  for (int i = 1; i <= kPoints; ++i) {
    const double x = i * (6.0 / kPoints);
    sum += exp(-x) * sin(3 * x) + log(x + 1);
  }
  return sum * (6.0 / kPoints);
}

int main(int argc, char** argv) {
  // Called through pointers, so that the compiler cannot do the work once for all rounds.
  double (*volatile const doubles[])(void) = {orbits, determinant, integral};
  float (*volatile const floats)(void) = diffusion;
  for (long rounds = argc == 2 ? atol(argv[1]) : 1; rounds > 0; --rounds) {
    printf("%a %a %a %.8f\n", doubles[0](), doubles[1](), floats(), doubles[2]());
  }
  return 0;
}

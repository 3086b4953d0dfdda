/* Finds the vertical edges of a small image with a Sobel filter. */
#include <haloconv/haloconv.h>
#include <stdio.h>
#include <stdlib.h>

enum { HEIGHT = 4, WIDTH = 8 };

static void require(haloconv_status status) {
  if (status == HALOCONV_OK) return;
  fprintf(stderr, "%s\n", haloconv_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  static const float image[HEIGHT][WIDTH] = {
      {0, 0, 1, 1, 1, 0, 0, 0}, {0, 0, 1, 1, 1, 0, 0, 0}, {0, 0, 1, 1, 1, 0, 0, 0}, {0, 0, 1, 1, 1, 0, 0, 0}};
  static const float sobel[3][3] = {{-1, 0, 1}, {-2, 0, 2}, {-1, 0, 1}};
  float edges[HEIGHT][WIDTH];

  haloconv_problem problem = HALOCONV_PROBLEM_INIT;
  problem.rank = 2;
  problem.c = problem.k = 1;
  problem.input[0] = HEIGHT;
  problem.input[1] = WIDTH;
  for (int axis = 0; axis < problem.rank; ++axis) {
    problem.filter[axis] = 3;
    problem.pad[axis] = problem.pad_end[axis] = 1;
  }

  /* These arrays are in host memory. For a GPU, give its ordinal here and pointers from cudaMalloc below. */
  haloconv_options options = HALOCONV_OPTIONS_INIT;
  options.device = HALOCONV_DEVICE_CPU;
  haloconv_plan* plan = NULL;
  require(haloconv_plan_create(&problem, &options, &plan));

  haloconv_arguments arguments = HALOCONV_ARGUMENTS_INIT;
  arguments.x = image;
  arguments.w = sobel;
  arguments.output = edges;
  arguments.workspace_bytes = haloconv_plan_workspace_bytes(plan);
  arguments.workspace = malloc(arguments.workspace_bytes);
  require(haloconv_plan_run(plan, &arguments));

  puts(haloconv_plan_describe(plan));
  for (int row = 0; row < HEIGHT; ++row) {
    for (int column = 0; column < WIDTH; ++column) printf("%3d", (int)edges[row][column]);
    putchar('\n');
  }

  free(arguments.workspace);
  haloconv_plan_destroy(plan);
  return EXIT_SUCCESS;
}

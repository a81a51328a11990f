/* Each rank reads a number from the file that it is given, and the first prints how many ranks there are and their sum. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
  int rank, size, number, sum;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  FILE *file = fopen(argv[1], "r");
  if (!file || fscanf(file, "%d", &number) != 1) MPI_Abort(MPI_COMM_WORLD, 1);
  MPI_Reduce(&number, &sum, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
  if (rank == 0) printf("%d ranks, sum %d\n", size, sum);
  return MPI_Finalize();
}

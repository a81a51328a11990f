import java.io.BufferedReader;
import java.io.InputStreamReader;

/** Prints the slug of each line of its input. */
public final class Mapper {
  public static void main(String[] args) {
    new BufferedReader(new InputStreamReader(System.in)).lines().map(Slug::of).forEach(System.out::println);
  }
}

/** The library, which travels in a jar of its own. */
public final class Slug {
  public static String of(String title) {
    return title.trim().toLowerCase(java.util.Locale.ROOT).replaceAll("[^a-z0-9]+", "-");
  }
}

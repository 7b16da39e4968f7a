package org.cgttrl.desktop;

import java.io.File;
import java.util.List;
import org.cgttrl.*;

/** The API as Java sees it. */
public final class FromJava {
    public static void run(Core core, File bundle, File home) {
        try (Cgttrl model = Cgttrl.open(core, bundle, home)) {
            StringBuilder streamed = new StringBuilder();
            Answer answer = model.ask("What is 2 + 2?", 2, null, streamed::append);
            require(answer.getResponse().contentEquals(streamed));
            require(model.queue(List.of("What is 2 + 3?")).getWaiting() == 1);
            require(model.adapt(1000, () -> true).hasWork());
            try {
                model.ask("");
                require(false);
            } catch (InputException expected) {
                System.out.println("ok  from Java");
            }
        }
    }

    private static void require(boolean holds) {
        if (!holds) throw new AssertionError();
    }
}

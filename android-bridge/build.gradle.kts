// From version 9, the Android plugin compiles Kotlin itself.
plugins {
    id("com.android.application") version "9.2.1" apply false
    id("com.android.library") version "9.2.1" apply false
    id("com.chaquo.python") version "17.0.0" apply false
}

plugins {
    id("com.android.application")
}

android {
    namespace = "org.cgttrl.sample"
    compileSdk = 36
    defaultConfig {
        minSdk = 24
        targetSdk = 36
        ndk { abiFilters += listOf("arm64-v8a", "x86_64") }
    }
}

dependencies {
    implementation(project(":cgttrl"))
}

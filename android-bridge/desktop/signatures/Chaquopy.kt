// Only the signatures that we call, from Chaquopy 17's sources. They let the Android classes compile without Gradle.
package com.chaquo.python

abstract class PyObject : java.util.AbstractMap<String, PyObject>() {
    abstract fun callAttr(key: String, vararg args: Any?): PyObject
}

abstract class Python {
    open class Platform

    abstract fun getModule(name: String): PyObject

    companion object {
        external fun isStarted(): Boolean
        external fun start(platform: Platform)
        external fun getInstance(): Python
    }
}
